"""A store on disk: addresses, layers, metadata, codecs, hashes and the manifest."""
