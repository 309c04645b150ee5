"""All that only a user's code and data need. The book's runs pass through none of it."""
