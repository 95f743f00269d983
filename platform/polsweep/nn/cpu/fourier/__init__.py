"""Complex circular convolution by tiled DFTs. Start reading at `convolution`."""
