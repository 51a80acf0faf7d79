"""The format of the judge's requests to the fork server. Importing this module loads no library."""

import struct

# A request to the fork server, or its reply. A positive request is the id of a worker to kill. Any other
# asks for a new worker, and its absolute value is the bit mask of the libraries to import first.
FORK_SERVER_INTEGER = struct.Struct("<q")
