"""The ResNet, UNet and autoencoder of "Shift-Equivariant Complex-Valued Convolutional Neural Networks"."""
