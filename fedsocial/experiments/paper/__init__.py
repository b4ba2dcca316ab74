"""`--privacy paper`: FeSoG's published protocol. It protects nobody, and is here to be reproduced and attacked."""
