"""What `import registry` remembers, as the program may change its folder afterwards."""

import os

MANIFEST_AS_GIVEN = os.environ.get("PATCH_REGISTRY_MANIFEST")
MANIFEST_FROM_HERE = MANIFEST_AS_GIVEN and os.path.abspath(MANIFEST_AS_GIVEN)
