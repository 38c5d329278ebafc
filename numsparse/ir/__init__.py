"""The typed loop IR: types, values, statements, a builder that reads like its output, and a verifier."""
