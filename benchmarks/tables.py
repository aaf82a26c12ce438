"""The speed table and the accuracy table: python benchmarks/tables.py"""

import accuracy
import speed

if __name__ == "__main__":
    speed.main([])
    print()
    accuracy.main([])
