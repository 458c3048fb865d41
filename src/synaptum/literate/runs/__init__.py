"""What an example's agents did. The rest of the generator knows nothing about agents."""
