class Report:
    def __init__(self, compiled, translation, options):
        self.c = compiled
