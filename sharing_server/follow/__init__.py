"""A consumer of any Delta Sharing server, for people without Spark. It is only a client."""
