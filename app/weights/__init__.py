"""Weight sets: named, versioned tensors that jobs and other programs pull and push."""
