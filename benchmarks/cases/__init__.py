"""One module a case. Each checks its outputs before it times anything."""
