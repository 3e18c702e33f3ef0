"""How ``WithCpuCopy`` clones and compares a model of any class.

``contents`` finds the arrays that an object holds, and copies the object around them. ``host_copies`` keeps the host
copies of those arrays up to date, and ``equality`` compares two objects by their arrays' bits.
"""
