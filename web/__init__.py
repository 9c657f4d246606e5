"""The pages. They are thin: each calls what the API calls."""
