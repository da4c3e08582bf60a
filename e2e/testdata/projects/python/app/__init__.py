import multiprocessing


def word():
    return "first"


def main():
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(word))
