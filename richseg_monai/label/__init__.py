"""Serving bundles in MONAI Label. Only `app` needs MONAI Label installed."""
