"""Pictures for people to look at. No number is read back from them."""
