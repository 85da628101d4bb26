"""Running models: on pictures, folders and video, against labels, and for export."""
