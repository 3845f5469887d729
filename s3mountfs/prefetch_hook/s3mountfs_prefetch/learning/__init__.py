"""Works out which files a dataset reads for an index, from the files that some samples have opened."""
