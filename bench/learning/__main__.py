from bench import folders

if __name__ == "__main__":
    folders.main(__package__)
