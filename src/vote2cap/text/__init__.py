"""Token vocabularies and English inflection."""
