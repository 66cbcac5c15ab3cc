"""The passes that every target gets before its loops are mapped to a machine."""
