"""6D poses, from PVNet's directions or from an autoencoder's codebook."""
