"""Linear models over row blocks, and the linear-SVM C sweep."""
