"""Playing recordings into live nodes."""
