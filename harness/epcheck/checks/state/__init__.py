"""`state`: does a session depend on earlier runs, other sessions or threads, or leak?"""
