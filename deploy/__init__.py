"""Deployment files. `python -m deploy.generate` updates the parts that derive from the code."""
