"""The slice search in scheduled evaluation: it pages by itself, and locates other alerts."""
