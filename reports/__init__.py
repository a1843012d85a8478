"""From a saved result to terminal tables and figures. Nothing here knows how it was made."""
