"""What a grid must offer, sets of its cells, and a folder for each grid."""
