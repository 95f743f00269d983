"""What a tested run keeps of its data, beside its weights: where it trained, on what values, and how it then did."""
