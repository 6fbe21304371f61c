"""Other tools' files, and recordings, to profiles. `load.load_profile` reads any of them."""
