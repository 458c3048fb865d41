"""What a stored run says about itself."""
