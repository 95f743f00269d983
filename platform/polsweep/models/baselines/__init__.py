"""The models that CV-CPKAN is compared with."""
