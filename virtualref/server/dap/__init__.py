"""OPeNDAP, in version 2 of its protocol (DAP2), for arrays."""
