"""Scoring models and masks against labels."""
