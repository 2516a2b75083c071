def save_overview(p):
    pass
