"""One reader for each file format that bags use. They yield serialized messages."""
