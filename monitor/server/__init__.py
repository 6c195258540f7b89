"""The metric catalogue, the HTTP endpoints and webhook delivery."""
