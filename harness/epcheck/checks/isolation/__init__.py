"""`isolation`: do sessions and providers in one process leave each other unaffected?"""
