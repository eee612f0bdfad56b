"""What test_manual.py checks the Markdown pages with. CONTRIBUTING.md says how to mark a block."""
