"""Reading other tools' files as profiles. `load.load_profile` reads any, and recordings too."""
