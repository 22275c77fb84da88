"""`like`: a binding takes effect only where the code that would run is the reference's.

That has two sides. The text of the definition must be the reference's, and the live function and
its helpers must still be what that text defines.
"""
