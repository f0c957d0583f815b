"""The round loop and the grower, over any backend, pages and communicator."""
