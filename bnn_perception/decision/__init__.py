"""Vehicle geometry for consumers of the predictions."""
