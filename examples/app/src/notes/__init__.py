"""The models of a note-taking app, which searches, transcribes and writes on the phone."""
