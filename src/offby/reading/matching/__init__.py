"""Long files, one file per model and separate outcomes, matched on the id into one wide row each."""
