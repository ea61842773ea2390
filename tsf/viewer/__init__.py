"""The web page that shows a dataset."""
