"""Pages and lists for people, made from templates."""
