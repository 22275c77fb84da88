"""The nouns of binding: places, the journal, bindings, slots and the records of the process."""
