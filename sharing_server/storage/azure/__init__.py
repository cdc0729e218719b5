"""Azure Blob Storage, Data Lake Storage and OneLake."""
