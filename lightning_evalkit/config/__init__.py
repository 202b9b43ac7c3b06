"""What the user asked for: files and options become a Config, and a Config becomes a Plan."""
