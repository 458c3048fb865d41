"""What Synaptum's own site adds to the pages of `synaptum.literate`. It is not published."""
