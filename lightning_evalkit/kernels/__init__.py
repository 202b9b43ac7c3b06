"""Small primitives. Only here may code differ by device."""
